# CAD Figure 5: 90% positive pairs.
base: ../cad.yaml
positive-share: 0.9
