# CAD Figure 7: 20% of the chosen side is masked.
base: ../cad.yaml
network: {contextual-rate: 0.2}
