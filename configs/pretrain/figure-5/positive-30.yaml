# CAD Figure 5: 30% positive pairs.
base: ../cad.yaml
positive-share: 0.3
