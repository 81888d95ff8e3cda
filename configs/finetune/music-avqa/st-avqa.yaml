# CAD Table 1, ST-AVQA on its own schedule, with shards from prepare/st-avqa.yaml.
base: sweep.yaml
model: st-avqa
epochs: 50
schedule: step
network: {width: 512, heads: 4, cues: 10, contextual: none}
