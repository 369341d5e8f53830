from sb3_actor_expert.common.expert.expert import Expert

__all__ = ["Expert"]
