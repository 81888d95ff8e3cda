# MWAFM Table 2 "w/ ws-attn" 4.
base: mwafm.yaml
network: {windows: [4]}
