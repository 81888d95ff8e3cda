# CAD Figure 6: 100% of the picture features enter the Contextual block.
base: ../cad.yaml
network: {contextual-share: 1.0}
