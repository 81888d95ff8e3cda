# CAD Figure 5: 70% positive pairs.
base: ../cad.yaml
positive-share: 0.7
