from diffusers import AutoencoderKL

vae = AutoencoderKL.from_pretrained("weights")

def to_pixels(latents):
    return vae.decode(latents).sample.detach().cpu().numpy()  # expect: TL401
