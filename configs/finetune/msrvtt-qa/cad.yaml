# CAD Table 2, V+A+Q. Give --init a run of pretrain/cad.yaml.
base: ../music-avqa/cad.yaml
dataset: msrvtt-qa
