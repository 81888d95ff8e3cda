# MWAFM Table 3, with shards from prepare/mwafm.yaml.
base: ../clotho-aqa/st-avqa.yaml
dataset: audio-music-avqa
