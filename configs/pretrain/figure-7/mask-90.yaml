# CAD Figure 7: 90% of the chosen side is masked.
base: ../cad.yaml
network: {contextual-rate: 0.9}
