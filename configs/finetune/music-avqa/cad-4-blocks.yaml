# CAD Table 3 "w 4CA". Give --init a run of pretrain/cad-4-blocks.yaml.
base: cad.yaml
network: {blocks: 4}
