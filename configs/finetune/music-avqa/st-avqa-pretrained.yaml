# CAD Table 3 "w ST-AVQA + Pre-training", and Table 4. Give --init a run of pretrain/st-avqa.yaml.
base: st-avqa.yaml
epochs: 25
schedule: constant
