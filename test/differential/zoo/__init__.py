"""Small versions of the architectures of timm, torchvision and transformers, for architectures.py."""
