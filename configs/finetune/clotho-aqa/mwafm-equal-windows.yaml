# MWAFM Table 2 "MWAFM'".
base: mwafm.yaml
network: {windows: [12, 12, 12, 12]}
