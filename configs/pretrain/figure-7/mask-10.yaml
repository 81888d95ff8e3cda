# CAD Figure 7: 10% of the chosen side is masked.
base: ../cad.yaml
network: {contextual-rate: 0.1}
