# CAD Figure 5: 20% positive pairs.
base: ../cad.yaml
positive-share: 0.2
