# CAD Figure 7: 60% of the chosen side is masked.
base: ../cad.yaml
network: {contextual-rate: 0.6}
