# MWAFM Table 2 "w/ ws-attn" 6.
base: mwafm.yaml
network: {windows: [6]}
