from sb3_actor_expert.zoo.cli import main

if __name__ == "__main__":
    main()
