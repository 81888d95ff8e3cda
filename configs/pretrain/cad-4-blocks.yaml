# CAD Table 3 "w 4CA".
base: cad.yaml
network: {blocks: 4}
