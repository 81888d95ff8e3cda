# CAD Table 2, V+Q. Give --init a run of pretrain/cad.yaml.
base: cad.yaml
network: {inputs: visual}
