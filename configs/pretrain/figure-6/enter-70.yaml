# CAD Figure 6: 70% of the picture features enter the Contextual block.
base: ../cad.yaml
network: {contextual-share: 0.7}
