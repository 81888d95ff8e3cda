# MWAFM Table 2 "MWAFM*".
base: mwafm.yaml
network: {scales: stacked}
