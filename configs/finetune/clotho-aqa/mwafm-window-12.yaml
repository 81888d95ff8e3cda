# MWAFM Table 2 "w/ ws-attn" 12.
base: mwafm.yaml
network: {windows: [12]}
