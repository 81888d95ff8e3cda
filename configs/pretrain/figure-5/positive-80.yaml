# CAD Figure 5: 80% positive pairs.
base: ../cad.yaml
positive-share: 0.8
