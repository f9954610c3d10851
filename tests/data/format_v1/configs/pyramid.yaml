extends: sanitizer/photos
model: {network.width: 2, prices: {grain: 100, colour: 150, blocks: 7}}
data: {folder: photos, side: 32, crops: 2, train_limit: 8, val_limit: 2, test_limit: 2}
