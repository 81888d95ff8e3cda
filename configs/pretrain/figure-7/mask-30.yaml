# CAD Figure 7: 30% of the chosen side is masked.
base: ../cad.yaml
network: {contextual-rate: 0.3}
