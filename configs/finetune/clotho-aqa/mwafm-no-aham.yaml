# MWAFM Table 2 "w/o AHAM".
base: mwafm.yaml
network: {hybrid: none}
