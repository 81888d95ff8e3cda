# MWAFM Table 2 "w/ bi-queried".
base: mwafm.yaml
network: {hybrid: both}
