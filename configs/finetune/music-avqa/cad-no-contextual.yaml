# CAD Table 3 "w/o Contextual block", and Table 4. Give --init a run of pretrain/cad-no-contextual.yaml.
base: cad.yaml
network: {contextual: none}
