model = BertModel.from_pretrained("bert-base-uncased").to(device)
model.eval()
vectors = []
for text in df["review"]:
    enc = tokenizer(text, return_tensors="pt").to(device)
    vectors.append(model(**enc).last_hidden_state[:, 0].cpu())  # expect: TL401
    torch.cuda.empty_cache()
