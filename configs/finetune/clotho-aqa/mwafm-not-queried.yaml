# MWAFM Table 2 "w/o un-queried".
base: mwafm.yaml
network: {hybrid: self}
