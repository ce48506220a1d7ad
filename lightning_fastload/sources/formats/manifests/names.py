"""What a manifest's columns are usually called. The first of each is ours."""

PATH_NAMES = ("path", "filepath", "file_path", "filename", "file_name", "file", "image_path", "image", "video")
LABEL_NAMES = ("label", "labels", "class", "class_name", "target", "category")
SPLIT_NAMES = ("split", "subset", "partition")
FOLD_NAMES = ("fold", "kfold")
FLAG_NAMES = ("is_valid", "is_val", "is_test", "is_train")
