import sys

from keras_contrast._cli import main

if __name__ == "__main__":
    sys.exit(main())
