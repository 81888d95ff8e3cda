# CAD Figure 7: 100% of the chosen side is masked.
base: ../cad.yaml
network: {contextual-rate: 1.0}
