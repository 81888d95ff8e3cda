# CAD Figure 5: 10% positive pairs.
base: ../cad.yaml
positive-share: 0.1
