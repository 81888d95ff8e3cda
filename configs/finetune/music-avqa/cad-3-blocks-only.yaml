# CAD Table 3 "w 3CA only". Give no --init.
base: cad-no-contextual.yaml
