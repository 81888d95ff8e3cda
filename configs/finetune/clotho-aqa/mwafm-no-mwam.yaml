# MWAFM Table 2 "w/o MWAM".
base: mwafm.yaml
network: {scales: none}
