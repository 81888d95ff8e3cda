# CAD Figure 5: 50% positive pairs.
base: ../cad.yaml
positive-share: 0.5
