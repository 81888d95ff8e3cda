# CAD Table 3 "w/o Contextual block", and Table 4.
base: cad.yaml
network: {contextual: none}
