# MWAFM Table 1: the temporal grounding of ST-AVQA, on sound alone.
base: mwafm.yaml
model: st-avqa
network: {heads: 4, cues: 10, inputs: audio}
