# CAD Table 4, ST-AVQA with the Contextual block.
base: st-avqa.yaml
network: {contextual: drop}
