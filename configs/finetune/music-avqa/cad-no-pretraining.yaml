# CAD Table 3 "w/o Pre-training". Give no --init.
base: cad.yaml
