# MWAFM Table 2 "w/ ws-attn" 2.
base: mwafm.yaml
network: {windows: [2]}
