# CAD Table 3 "w A + Q". Give --init a run of pretrain/cad.yaml.
base: cad.yaml
network: {inputs: audio}
