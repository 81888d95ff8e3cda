# CAD Figure 5: 60% positive pairs.
base: ../cad.yaml
positive-share: 0.6
