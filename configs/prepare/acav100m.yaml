# CAD's pretraining data: 6 million music clips, with captions and questions.
base: cad.yaml
keep: music
sample: 6000000
