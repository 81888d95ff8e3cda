# CAD Table 3 "w Q". Give --init a run of pretrain/cad.yaml.
base: cad.yaml
network: {inputs: none}
