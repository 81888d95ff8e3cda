# CAD Table 3 "w 2CA". Give --init a run of pretrain/cad-2-blocks.yaml.
base: cad.yaml
network: {blocks: 2}
