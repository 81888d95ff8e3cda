# CAD Table 3 "w 2CA".
base: cad.yaml
network: {blocks: 2}
