# CAD Table 3 "w ST-AVQA + Contextual block". For Table 4, give --init a run of pretrain/st-avqa-contextual.yaml.
base: st-avqa-pretrained.yaml
network: {contextual: drop, contextual-share: 0.8, contextual-rate: 0.9}
