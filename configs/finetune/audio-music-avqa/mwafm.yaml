# MWAFM Table 3, with shards from prepare/mwafm.yaml.
base: ../clotho-aqa/mwafm.yaml
dataset: audio-music-avqa
