import clip
import torch

perceptor, _ = clip.load("ViT-B/32")

def direction_of(text):
    return perceptor.encode_text(clip.tokenize(text)).detach()  # expect: TL401
