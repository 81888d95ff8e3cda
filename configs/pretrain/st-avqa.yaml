# CAD Table 3 "w ST-AVQA + Pre-training", and Table 4 without the Contextual block.
base: cad.yaml
model: st-avqa
network: {heads: 4, contextual: none}
