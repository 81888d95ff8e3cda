# CAD Figure 7: 50% of the chosen side is masked.
base: ../cad.yaml
network: {contextual-rate: 0.5}
